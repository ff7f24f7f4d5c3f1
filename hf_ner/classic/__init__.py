"""Models with no neural network: the template CRF, the MEMM and the HMM."""
