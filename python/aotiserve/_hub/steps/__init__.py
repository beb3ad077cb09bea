"""What the steps of several tasks share. `standalone` copies it into an export, name by name.

So a module here imports only names from another, and never the module, and nothing needs torch.
"""
