_target_: tfbptt.claims.since.feedback_gradient.FeedbackGradient
width: 16
noise_std: 1.0
lr: 0.03  # the same for all three trainings
effort: 5  # detached feedback learns more slowly, and a short fit would credit that to the gradient
