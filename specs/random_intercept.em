# One-way random effects: values vary between groups and within them.
data   y[n]: real
data   group[n]: category(G)
latent u[G]: real
param  mu: real
param  between, within: positive

for g in range(G):
    u[g] ~ Normal(0, var=between)
for j in range(n):
    y[j] ~ Normal(mu + u[group[j]], var=within)
