name: recompute
window: null  # 4 √length
