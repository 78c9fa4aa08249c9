package testenv

import (
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// MosquittoUser is a client's login and rights.
type MosquittoUser struct {
	Name, Password string
	// Read and Write are the topic filters that the user may receive from and publish to.
	Read, Write []string
}

// SetUsers replaces the users of a running broker that was started with some, and returns once
// the change applies. The broker disconnects a client whose password has changed.
func (m *Mosquitto) SetUsers(ctx context.Context, users ...MosquittoUser) error {
	if err := m.writeUsers(users); err != nil {
		return err
	}
	earlier := len(m.Log())
	exited := m.server.signal(syscall.SIGHUP)
	// The broker has one thread, so it reads no further packet until it has finished reloading.
	for !strings.Contains(m.Log()[earlier:], "Reloading config") {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-exited:
			return errors.New("reload Mosquitto: it is not running")
		case <-ctx.Done():
			return fmt.Errorf("reload Mosquitto: %w", context.Cause(ctx))
		}
	}
	return nil
}

func (m *Mosquitto) passwordFile() string { return filepath.Join(m.dir, "passwords") }
func (m *Mosquitto) aclFile() string      { return filepath.Join(m.dir, "acl") }

func (m *Mosquitto) writeUsers(users []MosquittoUser) error {
	var passwords, acl []string
	for _, user := range users {
		hash, err := hashPassword(user.Password)
		if err != nil {
			return err
		}
		passwords, acl = append(passwords, user.Name+":"+hash), append(acl, "user "+user.Name)
		for _, filter := range user.Read {
			acl = append(acl, "topic read "+filter)
		}
		for _, filter := range user.Write {
			acl = append(acl, "topic write "+filter)
		}
	}
	return errors.Join(writeLines(m.passwordFile(), passwords), writeLines(m.aclFile(), acl))
}

// hashPassword returns what mosquitto_passwd would write.
func hashPassword(password string) (string, error) {
	const iterations = 101
	salt, encode := []byte(rand.Text()[:12]), base64.StdEncoding.EncodeToString
	hash, err := pbkdf2.Key(sha512.New, password, salt, iterations, sha512.Size)
	return fmt.Sprintf("$7$%d$%s$%s", iterations, encode(salt), encode(hash)), err
}
