"""The `hf-ner` command: one thin module per subcommand."""
