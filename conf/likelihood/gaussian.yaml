name: gaussian
_target_: dkt_lightning.gp.likelihoods.gaussian
noise: 0.1  # a variance
learn_noise: null  # null: learned for regression, fixed for classes
temperature: ${pick:${objective.name},{predictive:0.2,cross_validated:0.2},1.0}  # of the class probabilities, at the start
