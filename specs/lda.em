# Latent Dirichlet allocation, by variational EM: each document draws its own shares of the topics.
size   K = 2
data   doc[n]: category(D)
data   word[n]: category(V)
latent theta[D]: simplex(K)
latent topic[n]: category(K)
param  alpha[K]: positive
param  phi[K]: simplex(V)

for d in range(D):
    theta[d] ~ Dirichlet(alpha)
for j in range(n):
    topic[j] ~ Categorical(theta[doc[j]])
    word[j] ~ Categorical(phi[topic[j]])

approximate q(theta) q(topic)
