"""`hf-ner serve`: a model behind the protocols of Hugging Face and Label Studio."""
