"""The Python steps that an export copies into its folder. None may import torch or aotiserve."""
