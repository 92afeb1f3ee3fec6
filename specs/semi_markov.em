# A hidden semi-Markov model: state k lasts d + 1 steps with probability duration[k, d].
size   K = 3
size   D = 5
data   x[T]: real
latent z[T]: category(K)
latent left[T]: category(D)
param  start, A[K]: simplex(K)
param  duration[K]: simplex(D)
param  mu[K]: real
param  sigma2[K]: positive

for k in range(K):
    fix A[k, k] = 0
z[0] ~ Categorical(start)
left[0] ~ Categorical(duration[z[0]])
for t in range(1, T):
    if left[t-1] == 0:
        z[t] ~ Categorical(A[z[t-1]])
        left[t] ~ Categorical(duration[z[t]])
    else:
        z[t] ~ Point(z[t-1])
        left[t] ~ Point(left[t-1] - 1)
for t in range(T):
    x[t] ~ Normal(mu[z[t]], var=sigma2[z[t]])
