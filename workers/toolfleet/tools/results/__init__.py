"""How a call ended, and what a handler returned, as the fields of a reply."""
