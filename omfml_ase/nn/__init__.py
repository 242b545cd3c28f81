"""Networks with learned pooling weights (Chen, Kunkel, Cheng, Reuter and Margraf). Only training needs PyTorch."""
