# Packs the tree that `stage` has laid out; `build` defines `staged` and `package_version`.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: ranger-ha
Version: %{package_version}
Release: 1
Summary: Active/passive sync daemons for Apache Ranger
License: Apache-2.0
Requires(pre): systemd
Requires: librdkafka >= 1.9.2
Recommends: ca-certificates cyrus-sasl-gssapi
Suggests: rclone

%description
Replacements for Ranger's sync daemons that elect one writer through ZooKeeper,
and hactl, which controls an election and makes any command take part in one.

No unit is enabled or started on installation.

%install
cp -a %{staged}/. %{buildroot}

# The groups must exist before their directories are unpacked.
%pre
systemd-sysusers --replace=/usr/lib/sysusers.d/ranger-ha.conf - <<'USERS'
%(cat %{staged}/usr/lib/sysusers.d/ranger-ha.conf)
USERS

%post
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi

%preun
if [ "$1" = 0 ]; then
    if [ -d /run/systemd/system ]; then systemctl stop 'ranger-ha-*.service'; fi
    rm -f /etc/systemd/system/*.wants/ranger-ha-*.service
fi

%postun
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi

%files
%defattr(-,root,root)
%dir %attr(0750,root,ranger-ha) /etc/ranger-ha
%dir %attr(0750,root,ranger-ha-exec) /etc/ranger-ha-exec
%config(noreplace) /etc/ranger-ha/*
%config(noreplace) /etc/ranger-ha-exec/*
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/lib/tmpfiles.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/ranger-ha
%doc /usr/share/man/man1/*
