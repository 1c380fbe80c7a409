profiler: simple  # or advanced, pytorch. It writes fit-profile.txt in the run's folder
