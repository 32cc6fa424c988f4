# Builds the crates that every Rust prompt of HumanEvalPack imports, into lib/.
mkdir -p lib
for crate in rand md5; do
	rustc --edition 2021 --crate-type lib --out-dir lib $crate.rs
done

# The real regex comes from cargo's own cache, or from Debian's packages.
mkdir -p regex/src && : >regex/src/lib.rs
printf '[package]\nname = "crates"\nversion = "0.1.0"\n[dependencies]\nregex = "1"\n' >regex/Cargo.toml
build() { (cd regex && cargo build --offline "$@"); }
if build || build --config 'source.crates-io.replace-with="debian"' --config 'source.debian.directory="/usr/share/cargo/registry"'; then
	cp regex/target/debug/deps/*.rlib lib/ && mv lib/libregex-*.rlib lib/libregex.rlib && : >has-regex
else # The prompts' import of it must still resolve.
	echo 'pub struct Regex;' | rustc --crate-type lib --crate-name regex --out-dir lib -
fi
rm -r regex
