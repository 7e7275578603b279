"""The state folder and its database. The only SQL is here."""
