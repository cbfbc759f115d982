"""The Aitchison-Aitken product kernel."""
