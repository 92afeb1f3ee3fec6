# A linear mixed model with two crossed groupings, such as subjects and items.
data   y[n]: real
data   subject[n]: category(S)
data   item[n]: category(I)
latent u[S], v[I]: real
param  mu: real
param  tau_u, tau_v, sigma2: positive

for s in range(S):
    u[s] ~ Normal(0, var=tau_u)
for i in range(I):
    v[i] ~ Normal(0, var=tau_v)
for j in range(n):
    y[j] ~ Normal(mu + u[subject[j]] + v[item[j]], var=sigma2)
