data {
  int X_0, X_1;
  matrix[X_0, X_1] X;
  vector[X_0] y;
}
parameters {
  vector[X_1] beta;
  real<lower=0> sigma;
}
model {
  sigma ~ cauchy(0, 2.5);
  y ~ normal_id_glm(X, 0, beta, sigma);
  profile("gradients") {
    target += 0;
  }
}
