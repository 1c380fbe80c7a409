"""What a module costs: work and span, memory and time. All is measured outside the Trainer."""
