# A Hawkes process: an event of kind k sets off alpha[k, l] events of kind l, after delays of mean 1 / beta.
# Delays beyond 10 are left out, and the horizon is taken to be far beyond the last delay.
data   t[n], horizon: positive
data   kind[n]: category(K)
param  mu[K], alpha[K, K], beta: positive

for i in range(n):
    let excited = sum(alpha[kind[j], kind[i]] * beta * exp(-beta * (t[i] - t[j]))
                      for j in range(n) if 0 < t[i] - t[j] < 10)
    factor log(mu[kind[i]] + excited)
    factor -sum(alpha[kind[i]])
factor -sum(mu) * horizon
