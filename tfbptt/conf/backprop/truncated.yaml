name: truncated
window: 32
