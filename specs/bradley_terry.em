# Bradley-Terry strengths: the home side wins with odds of s[home] to s[away]. The prior sets the scale.
data   home[n], away[n]: category(P)
data   won[n]: binary
param  s[P]: positive

s ~ Gamma(2, rate=1)
for j in range(n):
    won[j] ~ Bernoulli(s[home[j]] / (s[home[j]] + s[away[j]]))
