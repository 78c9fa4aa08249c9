package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/aloestream/aloe/kafka"
)

// rights takes rights away from a world's streams and senders, and gives them back.
type rights struct{ *world }

// guarded is virtual, for a cluster with access rules that begin by allowing everything.
func guarded(t *testing.T, test func(*world, *rights)) {
	all := func(resource kmsg.ACLResourceType) kfake.ACL {
		return kfake.ACL{Resource: resource, Name: "*", Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationAll, Allow: true}
	}
	virtualWith(t, []kfake.Opt{
		kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "admin", "secret"),
		kfake.User("PLAIN", "me", "secret", all(kmsg.ACLResourceTypeTopic), all(kmsg.ACLResourceTypeGroup)),
	}, func(w *world) {
		w.config.SASL = kafka.SASL{Mechanism: "PLAIN", Username: "me", Password: "secret"}
		w.cluster = w.cluster.WithClientOptions(kgo.SASL(plain.Auth{User: "admin", Pass: "secret"}.AsMechanism()))
		test(w, &rights{w})
	})
}

// deny takes a right on a topic, or on the world's group.
func (r *rights) deny(name string, operation kmsg.ACLOperation) (restore func()) {
	rule := kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:me", Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeDeny,
	}
	if name == r.group {
		rule.ResourceType = kmsg.ACLResourceTypeGroup
	}
	admin := r.client()
	_, err := (&kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{rule}}).RequestWith(r.Context(), admin)
	require.NoError(r, err)
	return func() {
		_, err := (&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
			ResourceType: rule.ResourceType, ResourceName: &name, ResourcePatternType: rule.ResourcePatternType,
			Operation: operation, PermissionType: rule.PermissionType,
		}}}).RequestWith(r.Context(), admin)
		require.NoError(r, err)
	}
}

var errNoToken = errors.New("the issuer gives no token")

// issuer is the source of a world's tokens.
type issuer struct{ failing, stale atomic.Bool }

// withTokens returns a world that logs in with tokens. The cluster lacks that mechanism, so the
// test answers for it.
func (w *world) withTokens() (*world, *issuer) {
	fake, i := w.cluster.Fake(), new(issuer)
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		switch r := request.(type) {
		case *kmsg.SASLHandshakeRequest:
			return r.ResponseKind(), nil, true
		case *kmsg.SASLAuthenticateRequest:
			response := r.ResponseKind().(*kmsg.SASLAuthenticateResponse)
			if !bytes.Contains(r.SASLAuthBytes, []byte("\x01auth=Bearer secret\x01")) {
				response.ErrorCode = kerr.SaslAuthenticationFailed.Code
			}
			return response, nil, true
		}
		return nil, nil, false
	})
	changed := w.with()
	changed.config.SASL = kafka.SASL{Mechanism: "OAUTHBEARER", TokenSource: func(context.Context) (string, error) {
		switch {
		case i.failing.Load():
			return "", errNoToken
		case i.stale.Load():
			return "expired", nil
		}
		return "secret", nil
	}}
	return changed, i
}
