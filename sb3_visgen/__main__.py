from sb3_visgen.cli import main

if __name__ == "__main__":
    main()
