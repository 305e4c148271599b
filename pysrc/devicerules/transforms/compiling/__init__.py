"""`compile` as its user sees it: when it traces, which plan serves a call, and what that call changes."""
