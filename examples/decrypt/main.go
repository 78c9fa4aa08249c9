// Decrypt reads payments that are encrypted with AES-GCM. A failure to decrypt, decode or
// validate one is an ordinary failure, and its dead letter is the original bytes: still encrypted.
package main

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/examples/internal/demo"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream/codec"
)

type payment struct {
	Payee string `json:"payee"`
	Cents int    `json:"cents"`
}

// validate keeps the payment's content out of its error, which a dead letter carries in the clear.
func (p payment) validate() error {
	if p.Cents <= 0 {
		return errors.New("the amount is not positive")
	}
	return nil
}

// decrypting returns a decoder that decrypts a payload and hands it to the next.
func decrypting[T any](gcm cipher.AEAD, next codec.Decoder[T]) codec.Decoder[T] {
	return func(payload []byte) (value T, err error) {
		plain, err := gcm.Open(nil, nil, payload, nil)
		if err != nil {
			return value, fmt.Errorf("%w: %w", codec.ErrMalformed, err)
		}
		return next(plain)
	}
}

func main() { demo.Run(run, "payments", "payments.dlq") }

func run(ctx context.Context, k *demo.Kafka) error {
	gcm, err := newCipher()
	if err != nil {
		return err
	}
	seal := func(plain string) string { return string(gcm.Seal(nil, nil, []byte(plain), nil)) }
	sent := []string{
		seal(`{"payee":"nursery","cents":1250}`),
		seal(`{"payee":"nursery","cents":800}`) + "tampered",
		seal(`{"payee":`),
		seal(`{"payee":"florist","cents":-5}`),
		seal(`{"payee":"florist","cents":1575}`),
	}
	if err := k.Seed("payments", sent...); err != nil {
		return err
	}

	err = kafka.Decode(k.Receive("payments"), decrypting(gcm, codec.JSON[payment]().Validate(payment.validate))).
		Consume(pay).
		OnError(delegate.Production(k.Sender.Endpoint("payments.dlq"))).
		Run(ctx)
	if err != nil {
		return err
	}

	letters, err := k.Records("payments.dlq")
	for _, letter := range letters {
		n := slices.Index(sent, string(letter.Value))
		fmt.Printf("dead letter with the bytes of payment %d: %s\n", n+1, demo.Header(letter, delegate.HeaderErrorMessage))
	}
	return err
}

func pay(_ context.Context, p kafka.Decoded[payment]) error {
	fmt.Printf("paid %d cents to the %s\n", p.Value.Cents, p.Value.Payee)
	return nil
}

// newCipher makes up a key. A service would get it from its secret store.
func newCipher() (cipher.AEAD, error) {
	key := make([]byte, 32)
	rand.Read(key)
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
