package session

import (
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/stream/observe"
)

// This file chooses which of a broker's addresses to connect to.

// maxRedirects bounds the referrals that one call of Connect follows.
const maxRedirects = 3

// referral is a target that a broker has named.
type referral struct {
	Target
	permanent bool // it is used for as long as it works, and not for just one connection
}

// Connect returns a connection that the broker has accepted. The caller must start it.
// It tries each target once, beginning with the one that last worked.
func (srv *Server) Connect(ctx context.Context, options ConnectOptions) (*Conn, error) {
	var errs []error
	for tried, redirects := 0, 0; ; {
		target, referred := srv.nextTarget(redirects < maxRedirects)
		if referred != nil {
			redirects++
		} else if tried++; tried > len(srv.Targets) {
			return nil, srv.joinFailures(errs)
		}
		c, err := srv.connectTo(ctx, target, options)
		if err == nil {
			srv.connected(referred)
			return c, nil
		}
		if referred == nil {
			srv.skipTarget()
		}
		if errs = append(errs, err); ctx.Err() != nil {
			return nil, err
		}
		srv.noteReferral(target, err)
	}
}

// nextTarget uses up the referral, if there is one.
func (srv *Server) nextTarget(mayRedirect bool) (Target, *referral) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	referred := srv.referral
	if srv.referral = nil; referred != nil && mayRedirect {
		return referred.Target, referred
	}
	return srv.Targets[srv.current], nil
}

func (srv *Server) skipTarget() {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.current = (srv.current + 1) % len(srv.Targets)
}

func (srv *Server) connected(referred *referral) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.refusedSince = (time.Time{}); referred != nil && referred.permanent {
		srv.referral = referred
	}
}

// joinFailures returns the error of a call of Connect. The first refusal in it decides whose fault it is,
// and that is one of the login if there is any: a server that is down must not hide a wrong password.
func (srv *Server) joinFailures(errs []error) error {
	i := slices.IndexFunc(errs, func(err error) bool { return causeOf(err) == login })
	if i < 0 {
		return errors.Join(errs...)
	}
	errs[0], errs[i] = errs[i], errs[0]
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.refusedSince.IsZero() {
		srv.refusedSince = time.Now()
	}
	return &observe.LoginError{Since: srv.refusedSince, Err: errors.Join(errs...)}
}

// noteReferral has the next attempt go to the server that err refers to, if it does and that is allowed.
// Only the host and the port change, so a referral never turns TLS off.
func (srv *Server) noteReferral(from Target, err error) {
	r, ok := errors.AsType[*refusal](err)
	if !ok || !srv.FollowRedirects || r.code != packets.ConnackUseAnotherServer && r.code != packets.ConnackServerMoved {
		return
	}
	first, _, _ := strings.Cut(strings.TrimSpace(r.reference), " ")
	named, err := url.Parse("//" + first)
	if err != nil || named.Host != first || named.Hostname() == "" {
		return
	}
	_, port, _ := net.SplitHostPort(from.Address)
	if named.Port() != "" {
		port = named.Port()
	}
	to := from
	to.URL, to.Address = new(*from.URL), net.JoinHostPort(named.Hostname(), port)
	to.URL.Host = to.Address
	r.cause = transient // With a way to the new server, the old one's answer is no mistake in the set-up.

	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.referral = &referral{Target: to, permanent: r.code == packets.ConnackServerMoved}
}
