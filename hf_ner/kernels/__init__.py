"""Compiled back ends, which plug into `modeling` where hf-ner is installed."""
