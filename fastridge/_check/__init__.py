"""`check=True`: results against `fastridge.reference`."""
