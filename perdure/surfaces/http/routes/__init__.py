"""The routes, one module for each group. `app.ROUTERS` lists them."""
