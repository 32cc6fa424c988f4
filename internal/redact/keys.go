package redact

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	// placeholderWords make up the keys that servers without authentication are given.
	placeholderWords = strings.Fields(`sk ant api key apikey token bearer empty none null nil blank dummy placeholder fake mock stub
		test testing example sample your my here goes no not non needed required used unused set unset any anything value changeme
		change me local localhost ollama lm studio lmstudio vllm sglang llama cpp openai anthropic default ignored abc123 123 1234 xxx`)
	// credentialName matches the names that only credentials go by, and possibleName those that they may.
	credentialName = regexp.MustCompile(`(?i)(?:api[-_]?key|(?:access|auth|api)[-_]?token|authorization|^bearer|^key|^token)$`)
	possibleName   = regexp.MustCompile(`(?i)(?:key|token|secret|password|passwd|credentials?|^sig|^signature|^code)$`)
	// providerKey matches keys by the prefixes that their providers give them.
	providerKey = regexp.MustCompile(`\b(?:(?:sk|xai|pplx|nvapi)-|(?:hf|gsk)_|AIza)[\w-]{20,}`)
	// longWord matches more letters and digits in a row than a name has.
	longWord = regexp.MustCompile(`[A-Za-z0-9]{16,}`)
	// publicPrefix matches the start of a key that all of its provider's keys have.
	publicPrefix = regexp.MustCompile(`^(?:sk-(?:ant-[a-z]+\d*-|or-v\d-|[a-z]+-)?)?`)
)

// IsPlaceholder reports whether a value only stands where a secret would, as "EMPTY" and "not-needed"
// do. It turns up in ordinary text, which must be stored as it was written.
func IsPlaceholder(value string) bool {
	words := strings.FieldsFunc(strings.ToLower(value), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return len(value) < MinLength || !slices.ContainsFunc(words, func(word string) bool {
		return !slices.Contains(placeholderWords, word) && strings.Trim(word, word[:1]) != ""
	})
}

// IsPlaceholderKey is IsPlaceholder for a model's key, where one plain word such as "whatever" is none either.
func IsPlaceholderKey(value string) bool {
	lower := strings.ToLower(value)
	word := len(value) <= 12 && !strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsLetter(r) }) &&
		(value == lower || value == strings.ToUpper(value)) && !strings.Contains(lower, "secret") && !strings.Contains(lower, "pass")
	return word || IsPlaceholder(value)
}

// IsCredential reports whether an environment variable, flag, field or parameter holds a credential.
// Under a name such as SORT_KEY the value must also look generated.
func IsCredential(name, value string) bool {
	if IsPlaceholderKey(value) || !isToken(value) {
		return false
	}
	generated := len(value) >= 16 && strings.ContainsAny(value, "0123456789")
	return credentialName.MatchString(name) || generated && possibleName.MatchString(name) && !strings.Contains(strings.ToLower(name), "cache")
}

func isToken(value string) bool {
	return !strings.ContainsAny(value[:1], "/.") && !strings.ContainsFunc(value, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_+/=.", r)
	})
}

// ProviderKeys returns what in a text has the form of a provider's key.
func ProviderKeys(text string) []string {
	return slices.DeleteFunc(providerKey.FindAllString(text, -1), IsPlaceholder)
}

// WithoutProviderKeys redacts all that has the form of a provider's key. It is for text that no
// task wrote, since a task may well hold such a string that is no secret.
func WithoutProviderKeys(text string) string { return providerKey.ReplaceAllLiteralString(text, Mark) }

// WithoutGenerated redacts each long run of letters and digits in a name or a path, where only an id or a key would be one.
func WithoutGenerated(text string) string {
	return longWord.ReplaceAllStringFunc(WithoutProviderKeys(text), func(word string) string {
		if strings.ContainsAny(word, "0123456789") {
			return Mark
		}
		return word
	})
}
