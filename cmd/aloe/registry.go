package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/jsonschema"
	"github.com/aloestream/aloe/kafka/schema/protobuf"
)

// inRegistryFlags rewords the fields that the errors of schema.NewRegistry name.
var inRegistryFlags = strings.NewReplacer(
	"Config.URL", "--registry", "TLS.CAFile", "--registry-tls-ca-file", "TLS.CertFile", "ALOE_REGISTRY_TLS_CERT_FILE",
	"Config.TLS", "TLS for the registry", "Config.Username", "--registry-username", "Config.Password", "ALOE_REGISTRY_PASSWORD",
	"Config.Timeout", "ALOE_REGISTRY_TIMEOUT", "Config has", "the registry has",
)

func (c *connection) addRegistryFlags(cmd *cobra.Command) {
	f, registry := cmd.Flags(), &c.flags.Registry
	f.StringVar(&registry.URL, "registry", "", "`URL` of a schema registry, to have Avro, Protobuf and JSON Schema payloads as JSON")
	f.StringVar(&registry.Username, "registry-username", "", "user `name` for the registry")
	f.StringVar(&registry.TLS.CAFile, "registry-tls-ca-file", "", "PEM `file` of the authorities to trust for the registry")
}

// openRegistry returns nil if no registry is configured.
func openRegistry(config schema.Config) (dlq.Registry, error) {
	if config.URL == "" {
		return nil, nil
	}
	registry, err := schema.NewRegistry(config, protobuf.Format(), jsonschema.Format())
	if err != nil {
		return nil, errors.New(inRegistryFlags.Replace(err.Error()))
	}
	return registry, nil
}
