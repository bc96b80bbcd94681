"""One module for each group of commands. `app.COMMANDS` lists them."""
