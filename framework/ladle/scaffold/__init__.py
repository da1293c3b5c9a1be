"""`ladle new-plugin`, and the worked examples that it starts from."""
