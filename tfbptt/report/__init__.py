"""Pages and figures. They read records and nothing else, so they need no torch."""
