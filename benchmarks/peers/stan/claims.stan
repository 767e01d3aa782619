data {
  int J;
  int X_0, X_1;
  matrix[X_0, X_1] X;
  array[X_0] int region, y;
  vector[X_0] log_exposure;
}
transformed data {
  array[X_0] int index;
  for (n in 1 : X_0) {
    index[n] = region[n] + 1;
  }
}
parameters {
  real alpha;
  vector[X_1] beta;
  real<lower=0> tau, phi;
  vector[J] z;
}
transformed parameters {
  vector[J] effect = tau * z;
}
model {
  alpha ~ normal(0, 5);
  beta ~ std_normal();
  tau ~ std_normal();
  phi ~ gamma(2, 0.1);
  z ~ std_normal();
  y ~ neg_binomial_2_log_glm(X, log_exposure + (alpha + effect)[index], beta, phi);
  profile("gradients") {
    target += 0;
  }
}
