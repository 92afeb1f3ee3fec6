# A nonlinear mixed model: a drug's concentration after an oral dose, by Laplace's method.
# The rate of absorption and the clearance vary between subjects. The rate of elimination does not.
data   conc[n], dose[n], time[n]: real
data   subject[n]: category(G)
latent u[G], v[G]: real
param  log_ke, log_ka, log_cl: real
param  ka_var, cl_var, sigma2: positive

for g in range(G):
    u[g] ~ Normal(0, var=ka_var)
    v[g] ~ Normal(0, var=cl_var)
for j in range(n):
    let ke = exp(log_ke)
    let ka = exp(log_ka + u[subject[j]])
    let cl = exp(log_cl + v[subject[j]])
    let curve = ke * ka / (cl * (ka - ke)) * (exp(-ke * time[j]) - exp(-ka * time[j]))
    conc[j] ~ Normal(dose[j] * curve, var=sigma2)

approximate laplace(u, v)
