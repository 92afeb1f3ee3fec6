# Bayesian matrix factorisation, by variational EM: a rating is the product of a user's vector and an item's.
size   K = 2
data   rating[n]: real
data   user[n]: category(U)
data   item[n]: category(I)
latent u[U, K], v[I, K]: real
param  mu: real
param  tau2, sigma2: positive

for g in range(U):
    u[g] ~ Normal(0, var=1)
for i in range(I):
    v[i] ~ Normal(0, var=tau2)
for j in range(n):
    rating[j] ~ Normal(mu + u[user[j]] @ v[item[j]], var=sigma2)

approximate q(u) q(v)
