fn main() -> std::process::ExitCode {
    iop::host::guard_main_if_asked();
    iop::programs::iop::main()
}
