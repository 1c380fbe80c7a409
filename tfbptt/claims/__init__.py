"""How a claim is tested: trials, checks and an account. `book` and `since` hold the claims."""
