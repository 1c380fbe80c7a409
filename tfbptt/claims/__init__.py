"""How a claim is tested: trials, a pure judge, and an account. The claims lie in `book`."""
