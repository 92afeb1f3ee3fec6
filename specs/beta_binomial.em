# Successes whose probabilities vary between rows as a beta distribution (empirical Bayes).
data   x[n], trials[n]: count
latent p[n]: probability
param  alpha, beta: positive

for j in range(n):
    p[j] ~ Beta(alpha, beta)
    x[j] ~ Binomial(trials[j], p[j])
