package cluster

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/kafka/internal/fault"
)

// Version returns the newest version of a request that both a broker and the client's options allow, or -1.
func Version(ctx context.Context, client *kgo.Client, key kmsg.Key) (int16, error) {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "aloe", "0"
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return -1, fault.Explain("ask for the broker's versions", err)
	}
	version, _ := kversion.FromApiVersionsResponse(response).LookupMaxKeyVersion(key.Int16())
	if allowed, _ := client.OptValue(kgo.MaxVersions).(*kversion.Versions); allowed != nil {
		most, _ := allowed.LookupMaxKeyVersion(key.Int16())
		version = min(version, most)
	}
	return version, nil
}
