/* A plugin for qemu-user that counts the guest's instructions. Each call of getppid writes the
 * count so far to file descriptor 9. Debian ships no header for plugins, so the functions
 * are declared here. */
#include <stdint.h>
#include <stdio.h>

enum { GETPPID = 173, ADD_64 = 0, COUNTS = 9 };
size_t qemu_plugin_tb_n_insns(void *block);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *to, uint64_t term);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*)(uint64_t, unsigned, int64_t));

int qemu_plugin_version = 1; /* QEMU 6 to 8 */
static uint64_t count;

static void on_block(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, ADD_64, &count, qemu_plugin_tb_n_insns(block));
}

static void on_call(uint64_t id, unsigned processor, int64_t number) {
    if (number == GETPPID) dprintf(COUNTS, "%llu\n", (unsigned long long)count);
}

int qemu_plugin_install(uint64_t id, const void *information, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_block);
    qemu_plugin_register_vcpu_syscall_cb(id, on_call);
    return 0;
}
