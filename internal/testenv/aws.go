package testenv

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const madeUpKeyID, madeUpSecret = "made-up-key", "made-up-secret"

var oneShotHTTP = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// LocalAWS returns settings for the SDK that lead to a server of the test's own, with made-up
// credentials. A client that has them reads no variable or file, and asks no other host.
func LocalAWS(addr string) *aws.Config {
	if !strings.HasPrefix(addr, loopback+":") {
		panic("testenv: LocalAWS was given " + addr + ", which is not on " + loopback)
	}
	return &aws.Config{
		Region: sqsRegion, BaseEndpoint: new("http://" + addr),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: madeUpKeyID, SecretAccessKey: madeUpSecret}, nil
		}),
	}
}

// SetLocalAWSEnv is [LocalAWS] for code that loads the SDK's settings by itself. Until the test ends, the
// process has these variables in place of all its AWS_ ones. The shared files and the metadata service are off.
func SetLocalAWSEnv(t testing.TB, addr string) {
	t.Helper()
	endpoint := *LocalAWS(addr).BaseEndpoint
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "") // restores it in the end
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": sqsRegion, "AWS_ACCESS_KEY_ID": madeUpKeyID, "AWS_SECRET_ACCESS_KEY": madeUpSecret,
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_EC2_METADATA_SERVICE_ENDPOINT": endpoint,
	} {
		t.Setenv(name, value)
	}
}
