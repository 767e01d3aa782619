data {
  int J, county_0;
  array[county_0] int county;
  vector[county_0] log_uppm, floor, log_radon;
}
transformed data {
  matrix[county_0, 2] X = append_col(log_uppm, floor);
  array[county_0] int index;
  for (n in 1 : county_0) {
    index[n] = county[n] + 1;
  }
}
parameters {
  real mu_alpha;
  vector[2] beta;
  real<lower=0> sigma_alpha, sigma_y;
  vector[J] z;
}
transformed parameters {
  vector[J] alpha = mu_alpha + sigma_alpha * z;
}
model {
  mu_alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma_alpha ~ std_normal();
  sigma_y ~ std_normal();
  z ~ std_normal();
  log_radon ~ normal_id_glm(X, alpha[index], beta, sigma_y);
  profile("gradients") {
    target += 0;
  }
}
