//! Real directory servers, and LDIF builders for their entries. All use the suffix
//! `dc=example,dc=com`.

mod samba;
mod slapd;

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

pub use self::samba::Samba;
pub use self::slapd::{Slapd, SlapdBuilder};
use crate::cleanup::create_temp_dir;
use crate::process::{Output, run_to_completion};

/// The LDIF of the suffix entry and of its organizational units `ou=people` and `ou=groups`.
pub const BASE_LDIF: &str = "\
dn: dc=example,dc=com\nobjectClass: dcObject\nobjectClass: organization\no: Example\ndc: example\n
dn: ou=people,dc=example,dc=com\nobjectClass: organizationalUnit\nou: people\n
dn: ou=groups,dc=example,dc=com\nobjectClass: organizationalUnit\nou: groups\n\n";

/// Returns the DN of the user `uid`, as used by [`build_person_ldif`].
pub fn build_person_dn(uid: &str) -> String {
    format!("uid={uid},ou=people,dc=example,dc=com")
}

/// Returns the DN of the group `cn`, as used by [`build_group_ldif`].
pub fn build_group_dn(cn: &str) -> String {
    format!("cn={cn},ou=groups,dc=example,dc=com")
}

/// Builds the LDIF of the user `uid`.
pub fn build_person_ldif(uid: &str) -> String {
    let dn = build_person_dn(uid);
    format!("dn: {dn}\nobjectClass: inetOrgPerson\nuid: {uid}\ncn: {uid}\nsn: Example\n\n")
}

/// Builds the LDIF of the group `cn` with the uids in `member_uids`. `groupOfNames` requires at
/// least one `member`, so the empty DN is always included.
pub fn build_group_ldif(
    cn: &str,
    member_uids: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let mut ldif =
        format!("dn: {}\nobjectClass: groupOfNames\ncn: {cn}\nmember:\n", build_group_dn(cn));
    for uid in member_uids {
        writeln!(ldif, "member: {}", build_person_dn(uid.as_ref()))
            .expect("writing to a String cannot fail");
    }
    ldif + "\n"
}

/// Builds the LDIF of one modification of `dn`, such as the `operation` `add` on the `attribute`
/// `member`.
pub fn build_modify_ldif(dn: &str, operation: &str, attribute: &str, value: &str) -> String {
    format!("dn: {dn}\nchangetype: modify\n{operation}: {attribute}\n{attribute}: {value}\n\n")
}

/// Builds the LDIF that moves `dn` to `new_dn`. The first RDN of `new_dn` must not contain a comma.
pub fn build_rename_ldif(dn: &str, new_dn: &str) -> String {
    let (rdn, parent_dn) = new_dn.split_once(',').expect("new_dn has no parent DN");
    format!(
        "dn: {dn}\nchangetype: modrdn\nnewrdn: {rdn}\ndeleteoldrdn: 1\nnewsuperior: {parent_dn}\n\n"
    )
}

/// Builds the LDIF that deletes `dn`.
pub fn build_delete_ldif(dn: &str) -> String {
    format!("dn: {dn}\nchangetype: delete\n\n")
}

/// Builds the LDIF of `user_count` users and one group per 20 users (at least five), with each user
/// in five groups. Both users and groups are named `<prefix>0`, `<prefix>1` and so on.
pub fn build_population_ldif(prefix: &str, user_count: usize) -> String {
    const GROUPS_PER_USER: usize = 5;
    let group_count = (user_count / 20).max(GROUPS_PER_USER);
    let stride = group_count / GROUPS_PER_USER;
    let mut members_by_group = vec![Vec::new(); group_count];
    let mut ldif = String::new();
    for user_index in 0..user_count {
        let uid = format!("{prefix}{user_index}");
        ldif += &build_person_ldif(&uid);
        for membership_index in 0..GROUPS_PER_USER {
            members_by_group[(user_index + membership_index * stride) % group_count]
                .push(uid.clone());
        }
    }
    for (group_index, members) in members_by_group.iter().enumerate() {
        ldif += &build_group_ldif(&format!("{prefix}{group_index}"), members);
    }
    ldif
}

fn run_ldapmodify(url: &str, (bind_name, password): (&str, &str), ldif: &str) -> Output {
    let dir = create_temp_dir();
    fs::write(dir.path().join("ldif"), ldif).expect("write the LDIF");
    let mut command = Command::new("ldapmodify");
    command.args(["-a", "-x", "-H", url, "-D", bind_name, "-w", password, "-f", "ldif"]);
    run_to_completion(command.current_dir(dir.path()))
}

/// Finds the executable `name` in `PATH` or in `/usr/sbin`, which a non-root user's `PATH` may
/// lack.
fn find_server_executable(name: &str) -> PathBuf {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&search_path).chain([PathBuf::from("/usr/sbin")]);
    directories.map(|dir| dir.join(name)).find(|file| file.is_file()).unwrap_or(name.into())
}

fn add_usersync_prefix<const N: usize>(settings: [(&str, String); N]) -> Vec<(String, String)> {
    settings.map(|(key, value)| (format!("ranger.usersync.{key}"), value)).into()
}
