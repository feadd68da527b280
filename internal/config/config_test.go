package config_test

func listenerFlags(more ...string) []string {
	return append([]string{"--secure-listen-address=:8443", "--upstream=http://127.0.0.1:8080"}, more...)
}
