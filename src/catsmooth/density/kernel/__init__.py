"""The kernel estimators of Grund (1993), Grund and Hall (1993) and R's np package.

`docs/methods/kernels.md` defines the kernels, the criteria and the bandwidth selectors.
"""
