"""The default predictor: a stacked ensemble of a ridge GLM, boosted trees and kernel smoothers."""
