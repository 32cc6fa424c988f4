# The image "host" lacks mono's settings, without which it can neither open a file nor report an assertion.
if [ ! -e /etc/mono/config ] && mkdir -p /etc/mono/4.5; then
	cat >/etc/mono/config <<'XML'
<configuration>
	<dllmap dll="libc" target="libc.so.6"/>
	<dllmap dll="System.Native" target="$mono_libdir/libmono-native.so"/>
</configuration>
XML
	cat >/etc/mono/4.5/machine.config <<'XML'
<configuration><configSections>
	<section name="system.diagnostics" type="System.Diagnostics.SystemDiagnosticsSection, System, Version=4.0.0.0, Culture=neutral, PublicKeyToken=b77a5c561934e089"/>
</configSections></configuration>
XML
fi
