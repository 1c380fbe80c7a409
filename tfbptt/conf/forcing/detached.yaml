name: detached
