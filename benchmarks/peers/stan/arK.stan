data {
  int lagged_0, lagged_1;
  matrix[lagged_0, lagged_1] lagged;
  vector[lagged_0] y;
}
parameters {
  real alpha;
  vector[lagged_1] beta;
  real<lower=0> sigma;
}
model {
  alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma ~ cauchy(0, 2.5);
  y ~ normal_id_glm(lagged, alpha, beta, sigma);
  profile("gradients") {
    target += 0;
  }
}
