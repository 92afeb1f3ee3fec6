# Censored lifetimes where some patients are cured, and so never die of the disease.
data   t[n]: positive
data   died[n]: binary
latent at_risk[n]: binary
latent life[n]: positive
param  p: probability
param  rate: positive

for j in range(n):
    at_risk[j] ~ Bernoulli(p)
    if died[j]:
        observe at_risk[j] == 1
    if at_risk[j]:
        life[j] ~ Exponential(rate=rate)
        if died[j]:
            observe life[j] == t[j]
        else:
            observe life[j] > t[j]
